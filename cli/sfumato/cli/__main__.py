"""`python -m sfumato.cli`, which is how torchrun starts it."""

from sfumato.cli.main import main

if __name__ == "__main__":
    main()
