from kubetide.cli.main import main

main(prog_name="kubetide")
