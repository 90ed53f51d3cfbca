name: ray
address: null # null is RAY_ADDRESS, or the cluster that runs on this machine
wait_s: 900 # for nodes to start or come free
min_gpus: null # ask the autoscaler for this many; null is the largest trial, if there is no GPU yet
retries: 2 # of a sample lost with its node
include: [] # globs of files to send, besides *.py and *.sh
interface: null # null is the one with the node's Ray address, and NCCL's own choice
