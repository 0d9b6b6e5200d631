"""The sweep file: its settings, how it is read, and the trials that its grid stands for."""
