"""`predict`: a finished run's answers for new events, as one file or one for each input."""
