from metabound.cli import main

main()
