from stratype.cli.app import main

main()
