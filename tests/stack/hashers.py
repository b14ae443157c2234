from django.contrib.auth.hashers import PBKDF2PasswordHasher


class QuickHasher(PBKDF2PasswordHasher):
    """Django would otherwise spend half a second hashing a test user's password at sign-in."""

    iterations = 1
