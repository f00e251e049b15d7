"""Write the tutorial's exports. No real patient or hospital is in them.

Usage: python generate.py [FOLDER]   (needs openpyxl)

Sicker patients are followed up more often, so the crude difference in blood pressure is
misleading. The true effect of follow-up is -5 mmHg at age 65, and 0.1 mmHg more for each year.
In admissions.csv, follow-up multiplies the hazard of a hospital admission by 0.6.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from openpyxl import Workbook

MICROMOLES_IN_A_MG_PER_DL = 88.4  # of creatinine


def patients(seed, count, mean_age):
    random = np.random.default_rng(seed)
    for number in range(1, count + 1):
        age = int(np.clip(random.normal(mean_age, 13), 16, 99))
        male, smoker = random.random() < 0.5, random.random() < 0.25
        pressure = round(random.normal(150 + 0.2 * (age - 65), 12))
        creatinine = round(float(random.lognormal(0.1 * male, 0.25)), 2)
        need = (pressure - 150) / 15 + 0.8 * (creatinine - 1)
        followed = random.random() < 1 / (1 + np.exp(-need))
        later = 140 + 0.7 * (pressure - 150) + 4 * np.log(creatinine) + 2 * smoker
        later += followed * (-5 - 0.1 * (age - 65)) + random.normal(0, 6)
        later = None if random.random() < 0.03 else round(later)
        creatinine = None if random.random() < 0.05 else creatinine
        yield number, age, male, smoker, pressure, creatinine, followed, later


def write_north(path):
    """The study's own names, labels and units."""
    lines = ["patient_id,age,sex,smoker,sbp_before,creatinine,follow_up,sbp_after"]
    for number, age, male, smoker, before, creatinine, followed, after in patients(1, 500, 63):
        cells = [f"N{number:04}", age, "FM"[male], ("no", "yes")[smoker], before]
        cells += [creatinine or "NA", ("usual care", "nurse")[int(followed)], after or "NA"]
        lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_south(path):
    """Italian names and codes, a title, semicolons, decimal commas and a Windows code page."""
    lines = ["Ambulatorio ipertensione", ""]
    lines += ["Codice;Sesso;Età;Fumo;PAS iniziale;Creatinina;Infermiere;PAS finale"]
    for number, age, male, smoker, before, creatinine, followed, after in patients(2, 400, 68):
        sex = 9 if number % 90 == 0 else (2, 1)[male]
        cells = [number, sex, age, ("no", "sì")[smoker], before]
        cells += [str(creatinine or "").replace(".", ","), ("no", "sì")[int(followed)], after or ""]
        lines.append(";".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n", encoding="cp1252", newline="\r\n")


def write_east(path):
    """A Polish workbook, with creatinine in µmol/l and nothing on smoking."""
    book = Workbook()
    book.active.append(["Nr", "Wiek", "Płeć", "SBP_BEFORE", "Kreatynina", "Opieka", "SBP_AFTER"])
    for number, age, male, _, before, creatinine, followed, after in patients(3, 300, 58):
        micromoles = creatinine and round(creatinine * MICROMOLES_IN_A_MG_PER_DL)
        care = ("zwykła", "pielęgniarka")[int(followed)]
        book.active.append([number, age, "KM"[male], before, micromoles, care, after])
    book.save(path)


def write_admissions(path):
    """All three clinics' patients, followed until they are admitted, die, move or reach 2025."""
    lines = ["clinic,age,sex,sbp_before,follow_up,enrolled,last_seen,status"]
    random = np.random.default_rng(4)
    for clinic, *sample in [("north", 1, 500, 63), ("south", 2, 400, 68), ("east", 3, 300, 58)]:
        for _, age, male, _, before, _, followed, _ in patients(*sample):
            enrolled = date(2021, 1, 1) + timedelta(int(random.integers(1000)))
            admission = np.exp((before - 150) / 20 + (age - 65) / 40) * 0.6**followed / 1100
            days = {
                "admitted": random.exponential(1 / admission),
                "died": random.exponential(6000 / np.exp((age - 65) / 15)),
                "well": min(random.exponential(60 * age), (date(2025, 1, 1) - enrolled).days),
            }
            status = min(days, key=days.get)
            cells = [clinic, age, "FM"[male], before, ("usual care", "nurse")[int(followed)]]
            cells += [enrolled, enrolled + timedelta(int(days[status])), status]
            lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    write_north(folder / "north.csv")
    write_south(folder / "south.csv")
    write_east(folder / "east.xlsx")
    write_admissions(folder / "admissions.csv")
