from mmgrpo.cli.main import main

main()
