name: imagefolder # real images, from data.path
