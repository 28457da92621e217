import sys

from edgegmm.cli.main import main

sys.exit(main())
