"""Whether a program is a valid kernel, and a new one."""
