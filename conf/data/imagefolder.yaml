name: imagefolder
path: null # holds CLASS/NAME.jpg, on every node
workers: null # decoders per device; null is the rank's share of the cores
