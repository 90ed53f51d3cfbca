name: local # a private Ray on this machine's loopback
