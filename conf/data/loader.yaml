name: loader # your own iterable of batches, from data.factory
