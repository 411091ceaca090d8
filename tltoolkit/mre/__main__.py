import sys

from tltoolkit.cli import main

if __name__ == "__main__":
    main(["mre", *sys.argv[1:]])
