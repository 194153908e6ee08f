from mkgen.cli import main

main()
