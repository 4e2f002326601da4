"""From land and drivers to a scored forecast, on one device. It reads and writes no file."""
