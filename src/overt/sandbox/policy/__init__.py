"""What a program may do: its files, its system calls, and the protections in force."""
