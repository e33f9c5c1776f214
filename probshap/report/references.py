"""The papers that a methods section may cite."""

_REFERENCES = {
    "Aas et al. 2021": "Aas, K., Jullum, M. and Løland, A. (2021). Explaining individual "
    "predictions when features are dependent: more accurate approximations to Shapley values. "
    "Artificial Intelligence 298, 103502.",
    "Frye et al. 2020": "Frye, C., Rowat, C. and Feige, I. (2020). Asymmetric Shapley values: "
    "incorporating causal knowledge into model-agnostic explainability. Advances in Neural "
    "Information Processing Systems 33.",
    "Grabisch and Roubens 1999": "Grabisch, M. and Roubens, M. (1999). An axiomatic approach to "
    "the concept of interaction among players in cooperative games. International Journal of Game "
    "Theory 28(4), 547\N{EN DASH}565.",
    "Heskes et al. 2020": "Heskes, T., Sijben, E., Bucur, I. G. and Claassen, T. (2020). Causal "
    "Shapley values: exploiting causal knowledge to explain individual predictions of complex "
    "models. Advances in Neural Information Processing Systems 33.",
    "Hoffman and Gelman 2014": "Hoffman, M. D. and Gelman, A. (2014). The No-U-Turn Sampler: "
    "adaptively setting path lengths in Hamiltonian Monte Carlo. Journal of Machine Learning "
    "Research 15, 1593\N{EN DASH}1623.",
    "Kumar et al. 2019": "Kumar, R., Carroll, C., Hartikainen, A. and Martin, O. (2019). ArviZ: a "
    "unified library for exploratory analysis of Bayesian models in Python. Journal of Open Source "
    "Software 4(33), 1143.",
    "Lundberg and Lee 2017": "Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to "
    "interpreting model predictions. Advances in Neural Information Processing Systems 30.",
    "Phan et al. 2019": "Phan, D., Pradhan, N. and Jankowiak, M. (2019). Composable effects for "
    "flexible and accelerated probabilistic programming in NumPyro. arXiv:1912.11554.",
    "Rubin 1981": "Rubin, D. B. (1981). The Bayesian bootstrap. The Annals of Statistics 9(1), "
    "130\N{EN DASH}134.",
    "Shapley 1953": "Shapley, L. S. (1953). A value for n-person games. In Contributions to the "
    "Theory of Games II, 307\N{EN DASH}317. Princeton University Press.",
}


def cited(paragraphs: list[str]) -> list[str]:
    """The full references of the papers that these paragraphs cite."""
    return [full for key, full in _REFERENCES.items() if any(key in text for text in paragraphs)]
