"""Times blksp beside other libraries from PyTorch. docs/performance.md has the manual."""
