from doubledip.cli import main

main()
