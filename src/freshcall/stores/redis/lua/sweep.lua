sweep(1000)
