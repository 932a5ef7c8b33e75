from tracelamp.cli.main import main

main()
