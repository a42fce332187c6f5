import sys

from contprof._commands import main

sys.exit(main())
