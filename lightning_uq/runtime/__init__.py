"""What any program needs: ranks, worker processes, atomic files, logs and progress bars."""
