from bertre.cli import main

main()
