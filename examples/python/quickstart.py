import torch
from torch import nn

import starling

x = torch.randn(2000, 20)
y = (x[:, 0] * x[:, 1] > 0).long()
data = starling.FederatedDataset((x, y), partition={"scheme": "dirichlet", "clients": 10, "alpha": 0.5})
model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))
result = starling.run(data=data, model=model, algorithm="fedprox", rounds=50, train={"optimizer": {"lr": 0.1}})
print(result.metrics[["round", "shared.loss", "shared.accuracy"]].tail())
model.load_state_dict(result.state_dict())
