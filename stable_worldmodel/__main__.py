import sys

from stable_worldmodel.cli import main

sys.exit(main())
