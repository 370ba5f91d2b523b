# Worker processes cannot import from a package's __main__, so the command has a module of its own.
from bench.validity.command import main

if __name__ == "__main__":
    main()
