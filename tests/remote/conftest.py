from tests.sshd import running_sshd, sshd  # noqa: F401
