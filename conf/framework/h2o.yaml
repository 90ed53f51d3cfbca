# H2O's own autoencoder, on the CPU. It runs its own loop, so its figure is self-reported.
name: h2o
environment: h2o
command:
  argv:
    - "{python}"
    - -m
    - scaler.worker.h2o.train
    - --loss={model.loss}
    - --l1={model.l1}
    - --l2={model.l2}
    - --optimizer={model.optimizer.name}
    - --lr={model.optimizer.lr}
    - --weight-decay={model.optimizer.weight_decay}
    - --rho={model.optimizer.rho}
    - --eps={model.optimizer.eps}
    - --seed={seed}
    - --steps={steps}
    - --min-window-s={min_window_s}
  pattern: 'examples/sec: ([0-9.e+]+)'
