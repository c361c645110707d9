from hdsl.density.latent import is_plain_normal, linear_model

__all__ = ["is_plain_normal", "linear_model"]
