from dida_core.app.cli import main

main()
