"""The files of the original SLEUTH program: scenarios, layers and logs."""
