"""Other machines, over SSH and SFTP. They need an SSH server and nothing of Tracker's."""
