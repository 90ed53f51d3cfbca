name: ray # a Ray cluster that exists
