"""torch, with derivatives from autograd."""

import torch

DTYPES = ["float32"]


def median(clients):
    return torch.from_numpy(clients).quantile(0.5, dim=0)


def krum(clients, f):
    x = torch.from_numpy(clients)
    distances = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist").square()
    return x[distances.topk(len(x) - f - 1, largest=False).values.sum(dim=1).argmin()]


def cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels))


def cmcl(theta, inputs, labels, hidden, alpha=0.0, omega=0.0, global_gradient=None, k=None):
    theta, x = torch.from_numpy(theta).requires_grad_(), torch.from_numpy(inputs)
    m, p = x.shape[1], hidden
    classes = (len(theta) - p * (m + 1)) // (p + 1)
    a, a_bias, c, c_bias = theta.split([p * m, p, classes * p, classes])
    z = torch.tanh(x @ a.view(p, m).T + a_bias)
    logits = z @ c.view(classes, p).T + c_bias
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels))
    if global_gradient is not None:
        (own,) = torch.autograd.grad(loss, theta)
        loss = loss + omega * (own - torch.from_numpy(global_gradient)).square().sum()
    return loss + alpha * torch.linalg.eigvalsh(z.T @ z / len(z))[:k].sum()
