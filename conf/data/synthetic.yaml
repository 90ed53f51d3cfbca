name: synthetic # one random batch, resident on the device
