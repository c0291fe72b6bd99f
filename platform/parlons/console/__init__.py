"""The console: a web page on a finished or a running run."""
