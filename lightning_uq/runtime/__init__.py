"""Infrastructure with no physics: ranks, worker processes, atomic files, logs and progress bars."""
