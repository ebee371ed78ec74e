name: starling-tools
channels: [conda-forge]
dependencies:
  - python=3.12
  # On an Intel CPU, use pytorch=2.10.0=cpu_mkl* and drop libblas. On AMD's Zen 3, MKL runs at half OpenBLAS's speed.
  - pytorch=2.10.0=cpu_generic*
  - libblas=*=*openblas
  - torchvision=0.25.0
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - numpy=2.5.4
  - onnx=1.21.0
  - onnxruntime=1.24.2
  - onnxscript
  - pyyaml=6.0.3
  - safetensors=0.8.0
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - tensorboard=2.20.0
  - lifelines
  - pandas
  - peft=0.18.1
  - transformers=5.17.0
  - pip
  - pip: [opacus==1.6.0]
