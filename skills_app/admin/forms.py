import hashlib
from typing import TYPE_CHECKING, Any

from django import forms
from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext_lazy as _

from skills_app import library
from skills_app.conf import conf
from skills_app.errors import SkillError
from skills_app.models import Skill
from skills_app.sources.base import check_size

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Skill]
else:
    ModelForm = forms.ModelForm

STARTER = """\
---
name: my-skill
description: What the skill does, and when to use it.
---

# Instructions
"""


class FilesInput(forms.FileInput):
    allow_multiple_selected = True


class FilesField(forms.FileField):
    widget = FilesInput

    def clean(self, data: Any, initial: Any = None) -> list[Any]:
        clean_one = super().clean
        return [clean_one(file, initial) for file in data or ()]


class SkillForm(ModelForm):
    text = forms.CharField(
        label="SKILL.md",
        strip=False,
        initial=STARTER,
        widget=forms.Textarea({"rows": 20, "class": "skills-source", "spellcheck": "false"}),
    )
    remove = forms.MultipleChoiceField(
        label=_("Remove files"),
        required=False,
        widget=forms.CheckboxSelectMultiple({"class": "skills-files"}),
    )
    add = FilesField(
        label=_("Add files"),
        required=False,
        allow_empty_file=True,
        help_text=_("A file replaces the one with its name, in any folder unless you name one."),
    )
    folder = forms.CharField(
        label=_("Into the folder"),
        required=False,
        help_text=_("Such as scripts or references. If blank, new files go beside SKILL.md."),
    )
    note = forms.CharField(
        label=_("Note"),
        required=False,
        max_length=200,
        widget=forms.TextInput({"class": "vTextField"}),
        help_text=_("What changed, for the list of versions."),
    )
    based_on = forms.IntegerField(required=False, widget=forms.HiddenInput)

    package: library.Package
    replaced: list[str]

    class Meta:
        model = Skill
        fields = ("enabled",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if version := self.instance.current:
            self.initial.update(text=version.text, based_on=version.pk)
            remove = self.fields["remove"]
            assert isinstance(remove, forms.MultipleChoiceField)
            remove.choices = [
                (path, f"{path} ({filesizeformat(size)})")
                for path, size in version.files.order_by("path").values_list("path", "blob__size")
            ]

    def clean(self) -> dict[str, Any]:
        super().clean()
        if not self.errors:
            try:
                self._check_not_overtaken()
                self.package = self._package()
            except SkillError as error:
                self.add_error(None, str(error))
        return self.cleaned_data

    def _check_not_overtaken(self) -> None:
        # The admin validates and saves in one transaction, so this lock covers both.
        stored = Skill.objects.select_for_update().filter(pk=self.instance.pk).first()
        if stored and stored.current_id != self.cleaned_data["based_on"]:
            self.data = {**dict(self.data.items()), "based_on": stored.current_id}
            self.data["remove"] = self.cleaned_data["remove"]
            refusal = _("Someone saved %s while you were editing. Check the form, and save again.")
            raise SkillError(refusal % stored.current)

    def _package(self) -> library.Package:
        data, skill = self.cleaned_data, self.instance
        check_size(sum(file.size for file in data["add"]))  # before any is read
        stored = library.files_of(skill.current) if skill.current else {}
        files = {path: content for path, content in stored.items() if path not in data["remove"]}
        kept, added = set(files), set[str]()
        for file in data["add"]:
            path = _destination(file.name, data["folder"], kept)
            if path in added:
                raise SkillError(_("Two of the files are named %r.") % file.name)
            added.add(path)
            files[path] = file.read()
        self.replaced = sorted(added & kept)
        package = library.package(data["text"], files, skill.name)
        library.check_name(package.name, skill)
        return package


def _destination(name: str, folder: str, existing: set[str]) -> str:
    path = library.clean_path(f"{folder or '.'}/{name}")
    if folder or path in existing:
        return path
    namesakes = sorted(other for other in existing if other.rpartition("/")[2] == path)
    if len(namesakes) > 1:
        refusal = _("%(name)s could replace any of %(paths)s. Name its folder.")
        raise SkillError(refusal % {"name": name, "paths": ", ".join(namesakes)})
    return namesakes[0] if namesakes else path


def as_text(data: bytes) -> str | None:
    """None unless a browser's text box can hold it and give it back."""
    if len(data) > conf.MAX_MANIFEST_BYTES or b"\x00" in data:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


class FileForm(forms.Form):
    """Edits one text file of a skill."""

    text = forms.CharField(
        label=_("Text"),
        strip=False,
        required=False,
        widget=forms.Textarea({"rows": 25, "class": "skills-source", "spellcheck": "false"}),
    )
    note = SkillForm.declared_fields["note"]
    based_on = forms.CharField(widget=forms.HiddenInput)  # the digest of what was opened

    def save(self, skill: Skill, path: str, user: Any) -> library.Saved:
        with transaction.atomic():
            skill = Skill.objects.select_for_update().get(pk=skill.pk)
            assert skill.current
            files = library.files_of(skill.current)
            digest = hashlib.sha256(stored := files.get(path, b"")).hexdigest()
            if digest != self.cleaned_data["based_on"]:
                self.data = {**dict(self.data.items()), "based_on": digest}
                refusal = _(
                    "Someone changed this file while you were editing. Save again to replace it."
                )
                raise SkillError(refusal)
            # A browser sends every line ending as CRLF, which would break a shell script.
            text = self.cleaned_data["text"].replace("\r\n", "\n")
            files[path] = (text.replace("\n", "\r\n") if b"\r\n" in stored else text).encode()
            package = library.package(skill.current.text, files, skill.name)
            note = self.cleaned_data["note"] or _("Edited %s.") % path
            return library.save(package, skill=skill, user=user, note=str(note))


class UploadForm(forms.Form):
    archive = forms.FileField(label=_("Zip file"), widget=forms.FileInput({"accept": ".zip"}))
