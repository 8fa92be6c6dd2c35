from kvdoctor.cli import main

main(prog_name="kvdoctor")
