name: replay # that loader's first batches, resident on the device: its control under explain=true
