"""What is done at submit, before anything is paid for: roles are defined, files shipped and problems found."""
