import sys

from tltoolkit.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "mre")
    main()
