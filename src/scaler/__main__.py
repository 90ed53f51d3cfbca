from scaler.cli import command

command()
