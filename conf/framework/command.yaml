# Any training script: set command.argv, and command.pattern or command.format.
name: command
