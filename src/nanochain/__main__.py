from nanochain.cli.commands import main

main()
