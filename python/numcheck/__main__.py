"""python -m numcheck [OPTIONS] SCRIPT [ARGS...]"""

from .launcher.command import main

main()
