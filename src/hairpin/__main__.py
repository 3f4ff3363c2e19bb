import sys

from hairpin.cli import main

sys.exit(main())
