name: none # this machine, without Ray
