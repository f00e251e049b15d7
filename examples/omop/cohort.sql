-- New users of metformin or glipizide, one row a patient, from OMOP CDM 5 tables in PostgreSQL.
-- Check the concept ids against your vocabulary, and name your schema if it is not on the path.
WITH exposure AS (
    SELECT person_id,
           drug_exposure_start_date AS started,
           CASE ancestor_concept_id WHEN 1503297 THEN 'metformin' ELSE 'glipizide' END AS drug
    FROM drug_exposure
    JOIN concept_ancestor ON descendant_concept_id = drug_concept_id
    WHERE ancestor_concept_id IN (1503297, 1560171)  -- the two ingredients
),
-- Day zero is the first exposure to either. Whoever starts both that day is in neither arm.
first_use AS (
    SELECT person_id, started, min(drug) AS drug
    FROM exposure
    JOIN (SELECT person_id, min(started) AS started FROM exposure GROUP BY person_id) AS earliest
        USING (person_id, started)
    GROUP BY person_id, started
    HAVING count(DISTINCT drug) = 1
),
hba1c AS (
    SELECT person_id, measurement_date AS measured, value_as_number AS percent
    FROM measurement
    WHERE measurement_concept_id = 3004410  -- HbA1c
      AND unit_concept_id = 8554            -- in percent
      AND value_as_number IS NOT NULL
),
diagnosis AS (
    SELECT person_id, condition_start_date AS diagnosed, ancestor_concept_id AS concept
    FROM condition_occurrence
    JOIN concept_ancestor ON descendant_concept_id = condition_concept_id
)
SELECT f.person_id,
       f.drug,
       -- The study's eligibility uses the next two, so that those left out are counted.
       (SELECT max(f.started - observation_period_start_date) FROM observation_period o
        WHERE o.person_id = f.person_id
          AND f.started BETWEEN observation_period_start_date AND observation_period_end_date
       ) AS days_observed_before,
       EXISTS (SELECT 1 FROM diagnosis d WHERE d.person_id = f.person_id
               AND concept = 201826 AND diagnosed <= f.started) AS type_2_diabetes,
       -- Covariates come from day zero or before.
       extract(year FROM f.started) - year_of_birth AS age,
       CASE gender_concept_id WHEN 8507 THEN 'M' WHEN 8532 THEN 'F' END AS sex,
       EXISTS (SELECT 1 FROM diagnosis d WHERE d.person_id = f.person_id
               AND concept = 316139 AND diagnosed <= f.started) AS heart_failure,
       (SELECT percent FROM hba1c h
        WHERE h.person_id = f.person_id AND measured BETWEEN f.started - 180 AND f.started
        ORDER BY measured DESC, percent LIMIT 1) AS hba1c_before,
       -- The outcome is the result nearest to six months, and missing if there is none.
       (SELECT percent FROM hba1c h
        WHERE h.person_id = f.person_id AND measured BETWEEN f.started + 120 AND f.started + 270
        ORDER BY abs(measured - f.started - 182), percent LIMIT 1) AS hba1c_after
FROM first_use f
JOIN person USING (person_id)
ORDER BY f.person_id;
