from nanochain.cli import main

main()
