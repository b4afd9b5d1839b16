"""What every other package uses: errors, writing files, progress bars, threads and the host."""
